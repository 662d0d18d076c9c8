from nelcraft.cli.main import main

main()
