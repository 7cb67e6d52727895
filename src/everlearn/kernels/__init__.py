"""Fast convolution and normalisation, each beside the plain form it must equal."""
