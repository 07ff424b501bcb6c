"""From audio to each band's evidence, which every method starts from."""
