import torch
from transformer import Transformer, train_step

import bfc

bfc.torch.install("cpu", limit="224MiB")  # For GPUs: bfc.torch.install()
with bfc.label("weights"):
    model = Transformer()
optimizer = torch.optim.AdamW(model.parameters())
bfc.torch.label_modules(model, optimizer)

batch = 48
for _ in range(5):
    try:
        print(f"batch {batch}: loss {train_step(model, optimizer, batch):.3f}")
    except torch.OutOfMemoryError as error:
        print(bfc.explain(error, top=3))
        batch //= 4
