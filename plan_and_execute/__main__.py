import sys

from plan_and_execute._cli.main import main

sys.exit(main())
