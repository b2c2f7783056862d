/* The C interface. Runs out of memory on purpose. */
#include <bfc/bfc.h>
#include <stdio.h>

int main(void) {
  bfc_allocator* pool = bfc_create("backing=host,limit=1GiB"); /* or backing=cuda */
  if (pool == NULL) {
    fprintf(stderr, "%s\n", bfc_last_error());
    return 1;
  }

  bfc_push_label("weights");
  void* weights = bfc_allocate(pool, 1000u << 20, 256);
  bfc_pop_label();

  /* Fails. bfc prints why and writes a dump; bfc_last_error() holds the same text. */
  void* activations = bfc_allocate(pool, 32u << 20, 256);
  const int as_planned = weights != NULL && activations == NULL;

  bfc_free(pool, weights);
  bfc_destroy(pool);
  return as_planned ? 0 : 1;
}
