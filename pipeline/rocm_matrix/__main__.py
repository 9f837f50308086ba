from rocm_matrix.cli.main import main

raise SystemExit(main())
