from dco_cli.cli.app import main

main()
