collect_ignore = ["make.py"]  # it imports release 1's modules
