# A broker, workers and a demo trainer on one machine.
#
#   docker compose up                    # the demo trains and ends, and the service stays
#   docker compose up --wait worker      # only the service, in the background
#   docker compose run --rm loadtest
#   docker compose down                  # with --volumes, the key goes too
#
# For a trainer on this machine, with the image's minor version of Python:
#
#   export SHARDLINE_ADDRESS=tcp://127.0.0.1:7450
#   export SHARDLINE_AUTH_KEY="$(docker compose exec -T broker sh -c 'echo "${SHARDLINE_AUTH_KEY:-$(cat /keys/key)}"')"
#
# Settings come from the environment, or from a file named .env beside this one:
#
#   SHARDLINE_DATA        a folder of shards, starting with / or ./, that user 10001 can read
#   SHARDLINE_REPLICAS    worker containers (1)
#   SHARDLINE_PROCESSES   workers in each (2)
#   SHARDLINE_PUBLISH     where this machine offers the broker (127.0.0.1:7450)
#   SHARDLINE_AUTH_KEY    the key (the broker makes one). Whoever has it can run code on the workers.
#   SHARDLINE_BASE_IMAGE  (python:3.11-slim). After a change to this or the next, add --build.
#   SHARDLINE_PACKAGES    more for pip to install, such as scipy
#   SHARDLINE_DATA_CACHE  where workers keep remote data (nowhere): `cache` for the volume of that
#                         name, or a folder, starting with / or ./, that user 10001 can write
#   SHARDLINE_DATA_CACHE_BYTES  the limit of that cache
#   SHARDLINE_LOADTEST_CLIENTS (4), SHARDLINE_LOADTEST_JOBS (2), SHARDLINE_LOADTEST_DURATION (30)
#
# Workers also get the storage credentials that are listed under `worker`, from the same two places.

name: shardline

x-container: &container
  # With no image name, nothing of that name is ever pulled. The services share their layers.
  build:
    context: .
    args:
      BASE_IMAGE: ${SHARDLINE_BASE_IMAGE:-python:3.11-slim}
      PACKAGES: ${SHARDLINE_PACKAGES:-}
  # As process 1, a command would miss signals while it starts, and inherit transforms' orphans.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  SHARDLINE_ADDRESS: tcp://broker:7450
  # An empty key counts as none, and then the file is used.
  SHARDLINE_AUTH_KEY: ${SHARDLINE_AUTH_KEY:-}
  SHARDLINE_AUTH_KEY_FILE: /keys/key
  SHARDLINE_CONNECT_TIMEOUT: "60"

x-healthcheck: &healthcheck
  # The base may have no curl, and urllib would go by way of any HTTP_PROXY.
  test:
    - CMD
    - python3
    - -c
    - |
      import http.client, sys
      connection = http.client.HTTPConnection("127.0.0.1", 7451)
      connection.request("GET", "/readyz")
      sys.exit(connection.getresponse().status != 200)
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 60s

x-trainer: &trainer
  <<: *container
  environment: *environment
  volumes:
    - keys:/keys:ro
    - ${SHARDLINE_DATA:-shared-data}:/data
    - scratch:/scratch
  depends_on:
    worker:
      condition: service_healthy

services:
  broker:
    <<: *container
    command: [broker, --bind, "tcp://0.0.0.0:7450", --http, "0.0.0.0:7451"]
    environment: *environment
    volumes:
      - keys:/keys
    # A trainer that can't reach the workers gets their answers through this port too.
    ports:
      - ${SHARDLINE_PUBLISH:-127.0.0.1:7450}:7450
    healthcheck: *healthcheck
    restart: on-failure

  worker:
    <<: *container
    command: [worker, --data-root, /data, --drain-timeout, "25", --http, "0.0.0.0:7451"]
    # A list, since only there can a variable be both changed and left unset. Drivers take an empty
    # variable for a credential.
    environment:
      - SHARDLINE_ADDRESS=tcp://broker:7450
      - SHARDLINE_AUTH_KEY=${SHARDLINE_AUTH_KEY:-}
      - SHARDLINE_AUTH_KEY_FILE=/keys/key
      - SHARDLINE_CONNECT_TIMEOUT=60
      - SHARDLINE_PROCESSES=${SHARDLINE_PROCESSES:-2}
      - SHARDLINE_DATA_CACHE=${SHARDLINE_DATA_CACHE:+/cache}
      - SHARDLINE_DATA_CACHE_BYTES=${SHARDLINE_DATA_CACHE_BYTES:-}
      # Each of these names a file on this machine, which user 10001 must be able to read.
      - AWS_CONFIG_FILE${AWS_CONFIG_FILE:+=/credentials/aws-config}
      - AWS_SHARED_CREDENTIALS_FILE${AWS_SHARED_CREDENTIALS_FILE:+=/credentials/aws-credentials}
      - GOOGLE_APPLICATION_CREDENTIALS${GOOGLE_APPLICATION_CREDENTIALS:+=/credentials/google.json}
      # These are passed as they are, if they are set.
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_SESSION_TOKEN
      - AWS_PROFILE
      - AWS_REGION
      - AWS_DEFAULT_REGION
      - AWS_ENDPOINT_URL
      - AWS_ENDPOINT_URL_S3
      - GOOGLE_CLOUD_PROJECT
      - STORAGE_EMULATOR_HOST
      - AZURE_STORAGE_ACCOUNT_NAME
      - AZURE_STORAGE_ACCOUNT_KEY
      - AZURE_STORAGE_CONNECTION_STRING
      - AZURE_STORAGE_SAS_TOKEN
      - AZURE_STORAGE_ANON
      - AZURE_STORAGE_TENANT_ID
      - AZURE_STORAGE_CLIENT_ID
      - AZURE_STORAGE_CLIENT_SECRET
      - AZURE_TENANT_ID
      - AZURE_CLIENT_ID
      - AZURE_CLIENT_SECRET
      - HF_TOKEN
      - HF_ENDPOINT
      - FSSPEC_S3
      - FSSPEC_S3_ENDPOINT_URL
      - FSSPEC_GS
      - FSSPEC_GCS
      - FSSPEC_ABFS
      - FSSPEC_AZ
      - FSSPEC_HF
      - FSSPEC_HTTP
      - FSSPEC_HTTPS
    volumes:
      - keys:/keys:ro
      - ${SHARDLINE_DATA:-shared-data}:/data:ro
      - scratch:/scratch
      - home:/home/shardline
      - ${SHARDLINE_DATA_CACHE:-cache}:/cache
      - type: bind
        source: ${AWS_CONFIG_FILE:-/dev/null}
        target: /credentials/aws-config
        read_only: true
      - type: bind
        source: ${AWS_SHARED_CREDENTIALS_FILE:-/dev/null}
        target: /credentials/aws-credentials
        read_only: true
      - type: bind
        source: ${GOOGLE_APPLICATION_CREDENTIALS:-/dev/null}
        target: /credentials/google.json
        read_only: true
    deploy:
      replicas: ${SHARDLINE_REPLICAS:-1}
    depends_on:
      broker:
        condition: service_healthy
    healthcheck: *healthcheck
    stop_grace_period: 35s
    restart: on-failure

  demo:
    <<: *trainer
    command: [demo, --folder, /scratch]

  loadtest:
    <<: *trainer
    profiles: [loadtest]
    command:
      - loadtest
      - --address=tcp://broker:7450
      - --folder=/scratch
      - --clients=${SHARDLINE_LOADTEST_CLIENTS:-4}
      - --jobs=${SHARDLINE_LOADTEST_JOBS:-2}
      - --duration=${SHARDLINE_LOADTEST_DURATION:-30}

volumes:
  keys:
  shared-data:
  # The shards of the demo and the load test, which so never write in SHARDLINE_DATA.
  scratch:
  # The workers' cache of indexes, and whatever else their transforms keep.
  home:
  # Remote data, which all the worker containers share, if SHARDLINE_DATA_CACHE=cache.
  cache:
