from dgutils.cli import main

raise SystemExit(main())
