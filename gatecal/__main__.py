from gatecal.errors import needs_full_install

with needs_full_install("The command line"):
    from gatecal.cli import main

main()
