import cupy

import bfc

bfc.cupy.install(limit="1GiB")
with cupy.cuda.Stream(), bfc.label("grid"):
    grid = cupy.ones((4096, 4096))
    print(float(grid.sum()), bfc.default_allocator(0).stats().bytes_in_use)
