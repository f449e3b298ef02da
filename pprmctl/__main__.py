from pprmctl.cli.main import main

main()
