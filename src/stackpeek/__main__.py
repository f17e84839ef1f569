from stackpeek.cli.main import main

raise SystemExit(main())
