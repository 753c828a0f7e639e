"""The script that gatecal replaces: embed, search, read a threshold off the ROC curve."""

import sys

import faiss
import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.metrics import roc_auc_score, roc_curve

pool = pd.read_csv(sys.argv[1])
queries = pd.read_csv(sys.argv[2])
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
index = faiss.IndexFlatIP(384)
index.add(model.encode(pool["text"].tolist(), normalize_embeddings=True))
scores = index.search(model.encode(queries["text"].tolist(), normalize_embeddings=True), 1)[0][:, 0]
far, _, thresholds = roc_curve(queries["label"], scores)
print("AUC", roc_auc_score(queries["label"], scores), "threshold", thresholds[far <= 0.05][-1])
