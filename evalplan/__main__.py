from evalplan.cli import main

main()
