"""One module for each label format, with the functions `find_label_files` and `read_labels`."""
