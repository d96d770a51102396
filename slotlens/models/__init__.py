"""Encoders, slot initialisers, slot modules and decoders, and the autoencoders built from them."""
