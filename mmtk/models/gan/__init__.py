"""BiAttnGAN: generates an image from a sentence and its translation. With one language it is AttnGAN."""
