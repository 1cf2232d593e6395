from finevox.cli import main

main()
