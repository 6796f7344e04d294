# A broker and workers that scale with their load. Make the key once, and then apply this folder:
#
#   python3 -c "import secrets; print(secrets.token_hex())" | kubectl create secret generic shardline --from-file=key=/dev/stdin
#   kubectl apply --kustomize deploy
#
# Workers read shards from a volume claim of yours, named shardline-data, that many nodes can mount.
# Trainers set SHARDLINE_ADDRESS=tcp://shardline-broker:7450, and take the key as the workers do.
#
# For object storage, give workers their drivers' variables in a second Secret, and restart them. Its
# keys are also files in /credentials. A ConfigMap holds further settings, such as the data cache:
#
#   kubectl create secret generic shardline-storage --from-env-file=storage.env
#   kubectl create configmap shardline-worker --from-literal=SHARDLINE_DATA_CACHE=/cache --from-literal=SHARDLINE_DATA_CACHE_BYTES=20000000000
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - broker.yaml
  - worker.yaml
  - autoscaler.yaml
images:
  # Build the Dockerfile, push the image, and put its name here. Trainers must run this version.
  - name: shardline
    newName: registry.example.com/shardline
    newTag: "0.2.0"
