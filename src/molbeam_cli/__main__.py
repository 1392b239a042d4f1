from molbeam_cli.main import main

main()
