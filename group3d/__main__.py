from group3d.cli import main

main()
