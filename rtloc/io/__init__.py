"""Audio and SOFA files, and outputs that are never left half written."""
