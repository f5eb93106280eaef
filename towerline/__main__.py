from towerline.cli import main

main()
