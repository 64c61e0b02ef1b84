import sys

from plan_and_execute.cli.main import main

sys.exit(main())
