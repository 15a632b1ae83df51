from benchmarks.cuda import main

main()
