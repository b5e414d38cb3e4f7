import * as pulumi from "@pulumi/pulumi";
import { PostgresCluster } from "./cluster";
import { PostgresOperator } from "./operator";

const operator = new PostgresOperator("operator");
const { postgresql } = new PostgresCluster("database", new pulumi.Config().require("name"), { operator });

/** A restore needs these two. */
export const name: pulumi.Output<string> = postgresql.metadata.name;
export const uid: pulumi.Output<string> = postgresql.metadata.uid;
