from bale.cli import main

main()
