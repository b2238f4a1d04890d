pip install '.[dask]'                             # here, and on each worker's machine
dask scheduler
dask worker tcp://scheduler:8786 --nthreads 8     # a thread for each core
export POIMEN_DASK_ADDRESS=tcp://scheduler:8786   # where the flows run
mem learn notes/ --flow
