"""Read users' tables from delimited text, workbooks and array files, inferring their layout."""
