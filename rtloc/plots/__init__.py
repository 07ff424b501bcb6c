"""Pictures of estimates, masks, scores and timing, drawn with Matplotlib."""
