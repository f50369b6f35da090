from sealrun.cli import main

main()
