from rotsig.cli import main

main()
