import bfc

pool = bfc.Allocator(limit="64MiB")
with bfc.label("weights"):
    weights = pool.allocate(48 << 20)
print(hex(weights.address), pool.stats().bytes_in_use)

try:
    with bfc.label("activations", step=1):
        pool.allocate(32 << 20)
except bfc.OutOfMemoryError as error:
    print(error.verdict, error.dump_path)
    print(bfc.explain(error))
