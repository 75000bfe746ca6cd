from warpfuse.cli import main

raise SystemExit(main())
