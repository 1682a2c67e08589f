from infosys.cli import main

main()
