from prismd.cli.main import main

main()
