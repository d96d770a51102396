"""Encoders, slot starts, slot modules and decoders, and the autoencoder built from them."""
