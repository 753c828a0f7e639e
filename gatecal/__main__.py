from gatecal.cli import main

main()
