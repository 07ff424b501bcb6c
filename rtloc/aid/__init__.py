"""The hearing aid: an audio path of short filters, and a side chain that designs them. See docs/hearing-aid.md."""
