from mmtk.cli.app import main

main()
