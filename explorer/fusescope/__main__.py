"""`python -m fusescope`"""

import sys

from fusescope.cli import main

sys.exit(main())
