"""Training the text-to-image GAN."""
