"""Fast convolution and normalisation. Each kernel's docstring gives the plain form it equals.

Kernels work on joined maps: all groups of images in one (height, width, image, channel) tensor.
"""
