"""Files and in-memory data to tables of named columns: one reader per format."""
