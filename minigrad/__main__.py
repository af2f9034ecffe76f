"""`python -m minigrad` equals `minigrad`."""

from minigrad.cli import main

raise SystemExit(main())
