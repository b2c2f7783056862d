# The layers are the folders below this one, and layers.bzl gives their order.
