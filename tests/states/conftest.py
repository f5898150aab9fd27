collect_ignore = ["make_1.py", "make_2.py"]  # each imports its own release's modules
