import sys

from covary_workers.cli import main

sys.exit(main())
