# Three replicas behind one Service. Set the image, the brokers and the address
# that clients use. docs/install.md says how far this file has been tested.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: culvert
spec:
  replicas: 3
  selector:
    matchLabels: {app: culvert}
  template:
    metadata:
      labels: {app: culvert}
    spec:
      automountServiceAccountToken: false
      # A Service's variables would share the prefix of Culvert's settings.
      enableServiceLinks: false
      # The preStop pause and the drain timeout (20 s) must fit in this.
      terminationGracePeriodSeconds: 30
      containers:
        - name: culvert
          image: culvert:dev
          args:
            - kafka
            - --brokers=kafka-1.example.com:9092
            - --listen=0.0.0.0:9092
            - --advertise=culvert.default.svc:9092
            - --admin=0.0.0.0:9644
            - --log-format=json
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: admin, containerPort: 9644}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            # Keeps accepting until the Service has stopped sending clients here.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
---
apiVersion: v1
kind: Service
metadata:
  name: culvert
spec:
  selector: {app: culvert}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
