"""Reading and writing files, and threads that work beside the caller."""
