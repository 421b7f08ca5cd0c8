import sys

from openenv.cli import main

sys.exit(main())
