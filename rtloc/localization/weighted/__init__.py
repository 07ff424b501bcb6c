"""The methods of Örnolfsson et al. (2021), which weight the bands and multiply their posteriors."""
