from sidespin.cli.main import main

main()
